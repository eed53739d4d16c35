"""Reading statsmodels' fitted results, without importing statsmodels.

Start with `results`. `formulas` follows a formula from the columns to the design matrix, and
`links` says what a linear predictor means for the response. `original` calls the result itself,
on rows whose types `frames` looks after. `integers` says where a formula's arithmetic wraps around.
"""
