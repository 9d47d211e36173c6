from .core.checks import InputError as InputError
from .core.prior import Prior as Prior
from .core.table import Table as Table
from .cubes.box import Box as Box
from .cubes.suite import Suite as Suite
from .estimators.model import Model as Model
from .estimators.training import train as train
from .sampling.posterior import Posterior as Posterior
from .sampling.sampler import sample as sample
from .study.loading import load as load

__version__: str
