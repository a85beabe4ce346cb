from .groups import Groups as Groups
from .model import GFA as GFA
from .result import GFAFit as GFAFit
from .samples import prepare as prepare
