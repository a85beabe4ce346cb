from .collection import Collection as Collection
from .collection import read_dcms as read_dcms
from .collection import read_gcm as read_gcm
from .spm_dcm import StoredDCM as StoredDCM
from .spm_dcm import read_dcm as read_dcm
from .spm_glm import read_spm as read_spm
