"""What needs JAX: the primitive of evtc.jax_op, and its rules."""
