"""Linear, logistic, Poisson, gamma and Tweedie regression across parties.

Scorecards and screening build on it.

`active` and `passive` show a whole fit, and `arbiter` is the optional third role. They go through:

    problem, features   the labels as a least-squares goal, and columns as standardised features
    families            the distributions of labels, whose `likelihood` the exact fit maximises
    columns/            bins, information values and correlations, and the choice of columns
    protection/         what keeps single labels and values to their owners
    products/           the keys, and the one encrypted pass over the rows
    fitting/            from those products to coefficients and their standard errors
    model, scorecard    a party's share and its points, which `scoring` uses
    summary, profile    what each party keeps for its own user

`screening` uses `columns/` without a fit.
"""
