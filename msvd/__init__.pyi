# What editors and type checkers see: the names that `__init__.py` loads on first use, too.
from msvd import synthetic as synthetic
from msvd.api import spectra as spectra
from msvd.classifier import Model as Model
from msvd.errors import InputError as InputError
from msvd.errors import MsvdWarning as MsvdWarning
from msvd.estimator import MultiscaleSVD as MultiscaleSVD
from msvd_pipeline.api import run as run
from msvd_pipeline.readers import read as read
from msvd_pipeline.store import open_result as open_result
from msvd_pipeline.training import train as train

__version__: str
