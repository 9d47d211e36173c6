from .core.checks import InputError as InputError
from .core.prior import Prior as Prior
from .core.table import Table as Table
from .cubes.box import Box as Box
from .cubes.downsampling import downsample as downsample
from .cubes.gridding import grid_particles as grid_particles
from .cubes.suite import Suite as Suite
from .diagnostics.calibration import calibrate as calibrate
from .diagnostics.comparison import compare as compare
from .diagnostics.cross_validation import cross_validate as cross_validate
from .diagnostics.evaluation import Evaluation as Evaluation
from .diagnostics.evaluation import evaluate as evaluate
from .diagnostics.learning import learning_curve as learning_curve
from .estimators.model import Model as Model
from .estimators.training import train as train
from .sampling.posterior import Posterior as Posterior
from .sampling.sampler import sample as sample
from .simulators.brightness import brightness_temperature as brightness_temperature
from .simulators.simulation import simulate as simulate
from .statistics.sample_moments import lmoments as lmoments
from .statistics.sample_moments import moments as moments
from .statistics.sample_moments import probability_weighted_moments as probability_weighted_moments
from .study.loading import load as load

__version__: str
