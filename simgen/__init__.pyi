from .errors import InputError as InputError
from .lightcurves import LightCurves as LightCurves
from .settings import Detection as Detection
from .settings import Noise as Noise
from .settings import Survey as Survey

__version__: str
