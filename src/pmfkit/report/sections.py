"""What a model says of itself: its data, its training and what it learned."""

import math

import numpy as np
import polars as pl

from pmfkit import Gibbs, Model, Ratings, Summary
from pmfkit.io.terminal import counted
from pmfkit.report import plots
from pmfkit.report.numbers import figure, percent, plain
from pmfkit.report.section import Section

_TRACES = {
    "noise_std": "Noise, relative to where it ended",
    "monte_carlo_error": "RMSE that more sweeps could save",
    "objective": "Objective",
    "validation_rmse": "RMSE on held-out ratings",
    "regularization": "Regularization",
}
_SHARES = "noise_std", "monte_carlo_error"
_LIKELIHOODS = {
    "gaussian": "Gaussian",
    "logistic": "Gaussian, through a logistic link",
    "ordinal": "ordinal: a rating is the band that a latent score falls in",
    "hinge": "replaced by a hinge loss",
}
_TERMS = {
    "exposure": "low-rank taste",
    "popularity": "how many interacted with the item",
    "neighbors": "items that the same people interact with",
    "order": "what tends to come next",
    "trend": "what is popular lately",
}


def data(model: Model, summary: Summary, ratings: Ratings) -> Section:
    """Make the section on the size of the data, and on how ratings are spread over values, users and items."""
    noun = "rating" if model.has_ratings else "interaction"
    users, items = (table.filter(pl.col("ratings") > 0)["ratings"].to_numpy() for table in (model.users, model.items))
    sizes = {noun: summary.ratings, "user": len(users), "item": len(items)}
    figures = {name + "s" * (size != 1): f"{size:,}" for name, size in sizes.items()}
    per_user, per_item = (int(np.quantile(counts, 0.5, method="lower")) for counts in (users, items))
    section = Section(
        "What is in the data?",
        f"The median user has {counted(per_user, noun)}, and the median item {per_item:,}.",
        figures | {"of the matrix is filled": percent(summary.ratings / len(users) / len(items))},
        [plots.long_tail(users, "user", noun), plots.long_tail(items, "item", noun)],
    )
    if model.has_ratings:
        values = ratings.values[~np.isin(ratings.values, model.outliers["rating"].to_numpy())]
        low, high = plain(float(values.min())), plain(float(values.max()))
        mean = figure(values.mean(dtype=float))
        subject = f"Apart from {counted(summary.outliers, 'outlier')}, ratings" if summary.outliers else "Ratings"
        section.answer += f" {subject} run from {low} to {high}, and average {mean}."
        section.plots.insert(0, plots.histogram(values, model.levels))
    return section


def convergence(model: Model, summary: Summary) -> Section:
    """Make the section on whether training converged, with a plot of each figure that its history records."""
    history = model.history
    unit = model.method.length_option.removesuffix("s")
    traced = [name for name in _TRACES if name in history.columns and history[name].is_finite().any()]
    stages = set(history["stage"])
    answer = f"{summary.convergence[0].upper()}{summary.convergence[1:]}."
    if "validating" in stages:
        answer += " The last stage takes the held-out ratings back in, so its objective sums over more of them."
    if "validation_rmse" in traced and summary.warp != 1:
        answer += f" The held-out RMSE is{_on_scale(summary)}."
    if summary.certificate is not None:
        answer += f" No matrix of any rank has an objective over {percent(summary.certificate.duality_gap)} lower."
    if "noise_std" in traced:
        # The summary's noise also counts heavy tails and unused dimensions, so the trace shows only its course.
        ending = pl.col("noise_std").tail(1 + (summary.sweeps - summary.burn_in) // 2).mean()
        is_burn_in = pl.col("sweep") <= summary.burn_in  # The history's stages do not show that it can restart.
        stage = pl.when(is_burn_in).then(pl.lit("burn-in")).otherwise("stage")
        history = history.with_columns(pl.col("noise_std") / ending - 1, stage=stage)
    traces: list[str] = [plots.trace(_TRACES[name], history, name, unit, name in _SHARES) for name in traced]
    return Section("Did training converge?", answer, {}, traces)


def learned(model: Model, summary: Summary) -> Section:
    """Make the section on the likelihood, the noise, the priors and the dimensions in use."""
    question = "What was learned?"
    dimensions = counted(summary.rank, "dimension")
    if not model.has_ratings:
        return Section(question, f"Who interacts with what, in {dimensions}. Interactions have no noise to learn.")
    if model.levels is not None and len(model.levels) == 1:
        return Section(question, "Nothing about taste or noise, since the ratings that count are all the same.")
    section = Section(question, "", {"noise std": figure(summary.noise_std)})
    sentences = [_likelihood_text(summary), _noise_text(model, summary)]
    if summary.time_share is not None:
        sentences.append(_time_text(summary.time_share, summary.time_terms))
    if summary.rank:
        sentences = [
            f"Of {dimensions}, the data supports {summary.effective_rank}.",
            *sentences,
            _lambda_text(model, summary),
        ]
        section.figures |= {
            "user prior std": figure(summary.user_prior_std),
            "item prior std": figure(summary.item_prior_std),
            "λ for users": figure(summary.lambda_user),
            "λ for items": figure(summary.lambda_item),
        }
    if summary.strengths:
        section.plots.append(plots.spectrum(summary.strengths, summary.effective_rank))
    section.answer = " ".join(sentences)
    return section


def terms(summary: Summary) -> Section:
    """Make the section on the ranking terms in the blend, and what each is worth."""
    question = "What are its lists made of?"
    worths = dict(sorted(summary.terms.items(), key=lambda term: -term[1]))
    if not worths:
        return Section(
            question,
            "The exposure model of who interacts with what. No other term was weighed on held-out interactions.",
        )
    named = ", ".join(f"{term} ({_TERMS[term]})" if term in _TERMS else term for term in worths)
    answer = (
        f"{'To rank what comes next, held' if summary.has_recency else 'Held'}-out interactions chose "
        f"{counted(len(worths), 'term')}: {named}. A term's worth is what it adds to the log likelihood of such an "
        "interaction, given the others, so terms that overlap each look small."
    )
    return Section(question, answer, {}, [plots.comparison("Worth, in nats for each interaction", worths, len(worths))])


def _likelihood_text(summary: Summary) -> str:
    kind, comma, rest = summary.likelihood.partition(",")
    text = f"The likelihood is {_LIKELIHOODS.get(kind, kind)}{comma}{rest}."
    if "censored" in summary.likelihood:
        text += " Censoring takes a rating on that bound to stand for any value beyond it."
    if summary.outliers:
        text += f" It sets aside {counted(summary.outliers, 'outlier')}."
    return text


def _noise_text(model: Model, summary: Summary) -> str:
    size = f"about {figure(summary.noise_std)}{_on_scale(summary)}"
    if isinstance(model.method, Gibbs):
        text = f"The noise, which no dimension in use explains, is {size}."
    else:
        text = f"A point estimate learns no noise, and takes it to be {size}."
    if summary.latent:
        text += " The priors and the strengths are on that scale too."
    return text


def _time_text(share: float, stds: dict[str, float]) -> str:
    if not share:
        return "The ratings' times explain none of the noise."
    parts = ", ".join(f"{term} {figure(std, 2)}" for term, std in stds.items())
    return f"Time explains {percent(share)} of the noise's variance (standard deviations: {parts})."


def _on_scale(summary: Summary) -> str:
    """Return a phrase that names the scale of the noise, or nothing if that is the ratings' own."""
    if summary.warp != 1:
        warped = f"ratings to the power {summary.warp:g}" if summary.warp else "log ratings"
        return f" on the warped scale ({warped})"
    return " on the latent scale, which is not the ratings' own" if summary.latent else ""


def _lambda_text(model: Model, summary: Summary) -> str:
    """Say what λ is, and warn if it differs from the regularization that the history shows."""
    text = "λ is the noise variance over the prior variance"
    history = model.history
    ratio = math.sqrt(summary.lambda_user * summary.lambda_item)
    if "regularization" in history.columns and not math.isclose(history["regularization"][-1], ratio, rel_tol=0.01):
        text += ". It differs from the regularization above, which this prior rescales or adapts"
    return text + "."
