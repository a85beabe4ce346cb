from .checks import Checks as Checks
from .model import DCM as DCM
from .recording import Recording as Recording
from .result import DCMFit as DCMFit
from .runs import join as join
from .spaces import ModelSpace as ModelSpace
from .tables import design as design
from .tables import prepare as prepare
