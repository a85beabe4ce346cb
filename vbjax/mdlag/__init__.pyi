from .model import MDLAG as MDLAG
from .result import MDLAGFit as MDLAGFit
from .spikes import bin_spikes as bin_spikes
from .trials import prepare as prepare
