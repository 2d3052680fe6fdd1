"""The module paths that the first release's pickles name. The code is in `opshell.engines.embedded.tensor`."""

import sys

from opshell.engines.embedded.tensor import copying, devices, dtypes, geometry

for _module in (copying, devices, dtypes, geometry):
    sys.modules[f"{__name__}.{_module.__name__.rpartition('.')[2]}"] = _module
