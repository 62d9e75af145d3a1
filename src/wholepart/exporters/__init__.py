"""3D scenes as files for other tools. The package is not named ``export``, as that is the function which users call."""
