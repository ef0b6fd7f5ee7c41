"""What the page asks for until its visitor says otherwise."""

NOVELTY = 0.9


def listed(model, ratings, **options):
    if options.get("by") == "rating":
        return model.recommend_for(ratings, **options)
    return model.recommend_for(ratings, **{"novelty": NOVELTY, "recency": False} | options)
