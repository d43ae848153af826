"""`mlpserve.Regressor`, the scikit-learn estimator."""
