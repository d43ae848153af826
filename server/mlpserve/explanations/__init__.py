"""Why a row got its prediction: Shapley values against made-up background rows."""
