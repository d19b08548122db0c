# The public names. `__init__.py` reads this list, and loads each on first use.
from .audit.audit import audit as audit
from .core.errors import DamagedStore as DamagedStore
from .core.errors import FeatureError as FeatureError
from .core.errors import InputError as InputError
from .core.errors import StreamguardError as StreamguardError
from .evaluation.evaluate import evaluate as evaluate
from .evaluation.evaluation import Evaluation as Evaluation
from .evaluation.overfitting import cscv as cscv
from .evaluation.overfitting import deflated_sharpe_ratio as deflated_sharpe_ratio
from .evaluation.overfitting import expected_max_sharpe as expected_max_sharpe
from .evaluation.overfitting import minimum_track_record as minimum_track_record
from .evaluation.overfitting import probabilistic_sharpe_ratio as probabilistic_sharpe_ratio
from .evaluation.overfitting import (
    probability_of_backtest_overfitting as probability_of_backtest_overfitting,
)
from .evaluation.retrain import retrain as retrain
from .evaluation.simulated_desk import simulate_desk as simulate_desk
from .guard.guard import Guard as Guard
from .ingest.compute import compute as compute
from .ingest.dry_run import survey as survey
from .ingest.files import ingest as ingest
from .ingest.rebuild import rebuild as rebuild
from .live.publisher import Publisher as Publisher
from .live.served_features import live_features as live_features
from .spec.custom import feature as feature
from .spec.spec import Spec as Spec
from .store.folds import Fold as Fold
from .store.reader import Store as Store
from .store.reader import open as open
from .store.training_set import TrainingSet as TrainingSet
from .ticks.reader import TickReader as TickReader
from .validation.bagging import SequentialBaggingClassifier as SequentialBaggingClassifier
from .validation.bagging import SequentialBaggingRegressor as SequentialBaggingRegressor
from .validation.bootstrap import bootstrap_probabilities as bootstrap_probabilities
from .validation.bootstrap import sequential_bootstrap as sequential_bootstrap
from .validation.combinatorial import AdaptiveCombinatorialPurgedCV as AdaptiveCombinatorialPurgedCV
from .validation.combinatorial import CombinatorialPurgedCV as CombinatorialPurgedCV
from .validation.embargo import suggest_embargo as suggest_embargo
from .validation.purging import Split as Split
from .validation.purging import purge as purge
from .validation.purging import purged_split as purged_split
from .validation.purging import purged_tail as purged_tail
from .validation.split_audit import audit_split as audit_split
from .validation.split_audit import audit_splitter as audit_splitter
from .validation.splitters import PurgedKFold as PurgedKFold
from .validation.splitters import WalkForward as WalkForward
from .validation.triple_barrier import triple_barrier as triple_barrier
from .validation.weights import LabelWeights as LabelWeights
from .validation.weights import concurrency as concurrency
from .validation.weights import effective_sample_size as effective_sample_size
from .validation.weights import exclusive_share as exclusive_share
from .validation.weights import exponential_decay as exponential_decay
from .validation.weights import linear_decay as linear_decay
from .validation.weights import return_attribution as return_attribution
from .validation.weights import sample_weights as sample_weights
from .validation.weights import uniqueness as uniqueness
from .verify.checks import verify as verify

__version__: str
