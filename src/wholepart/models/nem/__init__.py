"""N-EM: Neural Expectation Maximization (Greff et al., 2017), a baseline."""
