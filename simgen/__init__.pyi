from .errors import InputError as InputError
from .implanting import inject_into as inject_into
from .injection import inject as inject
from .injection import stable as stable
from .io.catalogue import read_catalogue as read_catalogue
from .io.curves import read_curves as read_curves
from .io.curves import write_curves as write_curves
from .io.info import info as info
from .io.settings import Reading as Reading
from .io.truth import read_truth as read_truth
from .io.truth import write_truth as write_truth
from .lightcurves import LightCurves as LightCurves
from .parallel import Workers as Workers
from .populations import grid as grid
from .populations import population as population
from .settings import Detection as Detection
from .settings import Grid as Grid
from .settings import Noise as Noise
from .settings import Population as Population
from .settings import Stable as Stable
from .settings import Survey as Survey
from .settings import Variability as Variability
from .simulate import write_injection as write_injection
from .simulate import write_injection_into as write_injection_into
from .simulate import write_stable as write_stable
from .truth import Truth as Truth

__version__: str
