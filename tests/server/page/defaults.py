"""What the page asks for until its visitor says otherwise."""

NOVELTY = 0.9


def listed(model, ratings, **options):
    if options.get("by") == "rating":
        return model.recommend_for(ratings, **options)
    likes = any(rating >= model.summary().mean_rating for rating in ratings.values()) if model.has_ratings else ratings
    return model.recommend_for(ratings, **{"novelty": NOVELTY if likes else 0, "recency": False} | options)
