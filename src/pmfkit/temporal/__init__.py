"""Time in predictions: sessions and drift, learned after the rows and smoothed on request."""
