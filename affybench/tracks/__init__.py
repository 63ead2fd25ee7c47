"""Expression, imputation and two-colour benchmarks, which implement the harness's protocols."""
