"""WeLIS: a global latent above object slots, inferred from several views."""
