from .analysis import analyze as analyze
from .calibration import calibrate as calibrate
from .capture import capture_activations as capture_activations
from .plans import Plan as Plan
from .plans import propose as propose
from .sweeps import sweep as sweep
from .transforms import rotate as rotate
from .transforms import smooth as smooth
