# The public names. `__init__.py` reads this file, so its imports must be relative.

from . import analysis as analysis
from .errors import InputError as InputError
from .errors import TrainingError as TrainingError
from .inference.export import export as export
from .inference.trained import load as load
from .layers.conv import ConvSquash as ConvSquash
from .layers.routed import ConvCaps as ConvCaps
from .layers.routed import DenseCaps as DenseCaps
from .models.contract import Model as Model
from .models.contract import Output as Output
from .models.registry import create_model as create_model
from .models.registry import list_models as list_models
from .models.registry import register_model as register_model
from .ops.forms import use_forms as use_forms
from .ops.losses import margin_loss as margin_loss
from .ops.squash import length as length
from .ops.squash import squash as squash
from .routing.capsules import Capsules as Capsules
from .routing.capsules import Sizes as Sizes
from .routing.registry import list_rules as list_rules
from .routing.registry import register_rule as register_rule
from .routing.registry import route as route
from .routing.votes import Gaussians as Gaussians
from .routing.votes import Moments as Moments
from .routing.votes import Tile as Tile
from .routing.votes import Votes as Votes
from .settings.config import get_config as get_config
from .training.run import train_and_evaluate as train_and_evaluate

__version__: str
