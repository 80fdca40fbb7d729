"""The fast form of a trained MTVNet: the same function, rearranged for inference. `form.fast_form` makes it."""
