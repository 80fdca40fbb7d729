"""The built-in MTVNet: stages of a network step and a data step, trained through the loop."""
