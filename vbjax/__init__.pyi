from . import dcm as dcm
from . import io as io
from . import plot as plot
from .core.data import Data as Data
from .core.errors import FitWarning as FitWarning
from .core.errors import UnsupportedModelError as UnsupportedModelError
from .core.fit import Fit as Fit
from .core.fit import Status as Status
from .core.model import Model as Model
from .core.priors import LogitNormal as LogitNormal
from .core.priors import Normal as Normal
from .core.sources import Gaussian as Gaussian
from .core.study import Study as Study
from .diagnostics.diagnose import diagnose as diagnose
from .io.saving import load as load
from .io.saving import save as save
from .workflow.fitting import fit as fit
from .workflow.fitting import fit_many as fit_many
from .workflow.simulation import predict as predict
from .workflow.simulation import simulate as simulate

__version__: str
