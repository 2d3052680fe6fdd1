"""The one package that touches PyTorch's private API, with a module for each feature.

The other modules take `torch` from here too, so that a missing PyTorch is reported in one place.
"""

from opshell.engines.pytorch.private.checks import *
from opshell.engines.pytorch.private.device import *
from opshell.engines.pytorch.private.dispatcher import *
from opshell.engines.pytorch.private.lookup import *
from opshell.engines.pytorch.private.lookup import torch as torch
from opshell.engines.pytorch.private.tracing import *
