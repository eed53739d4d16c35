"""The steps of the `integer` route that follow the convex relaxation."""
