"""What `help CODE` says about the code that only `verify` has. Its other codes are those of `check`."""

CODES = {
    "nothing-compared": (
        "`verify` ran the call or the program, but no kernel that has a reference ran, so the run proves nothing. "
        "The built-in CPU kernels are the reference, and so is whatever falls back to them. Move the model and its "
        "inputs to your device, or import the module that registers your kernels. The report lists the skipped ops "
        "with the reason for each."
    ),
}
