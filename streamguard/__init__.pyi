# The public names. `__init__.py` reads this list, and loads each on first use.
from .custom import feature as feature
from .errors import DamagedStore as DamagedStore
from .errors import FeatureError as FeatureError
from .errors import InputError as InputError
from .errors import StreamguardError as StreamguardError
from .evaluation.desk import simulate_desk as simulate_desk
from .evaluation.evaluating import evaluate as evaluate
from .evaluation.outcome import Evaluation as Evaluation
from .evaluation.retraining import retrain as retrain
from .evaluation.selection import cscv as cscv
from .evaluation.selection import deflated_sharpe_ratio as deflated_sharpe_ratio
from .evaluation.selection import expected_max_sharpe as expected_max_sharpe
from .evaluation.selection import minimum_track_record as minimum_track_record
from .evaluation.selection import probabilistic_sharpe_ratio as probabilistic_sharpe_ratio
from .evaluation.selection import (
    probability_of_backtest_overfitting as probability_of_backtest_overfitting,
)
from .guard import Guard as Guard
from .ingesting import ingest as ingest
from .live.features import live_features as live_features
from .live.publisher import Publisher as Publisher
from .plain import TickReader as TickReader
from .proof.audit import audit as audit
from .proof.verify import verify as verify
from .rebuilding import rebuild as rebuild
from .spec import Spec as Spec
from .store.folds import Fold as Fold
from .store.reader import Store as Store
from .store.reader import open as open
from .store.training import TrainingSet as TrainingSet
from .surveying import survey as survey
from .validation.auditing import audit_split as audit_split
from .validation.auditing import audit_splitter as audit_splitter
from .validation.bagging import SequentialBaggingClassifier as SequentialBaggingClassifier
from .validation.bagging import SequentialBaggingRegressor as SequentialBaggingRegressor
from .validation.bootstrap import bootstrap_probabilities as bootstrap_probabilities
from .validation.bootstrap import sequential_bootstrap as sequential_bootstrap
from .validation.combinatorial import AdaptiveCombinatorialPurgedCV as AdaptiveCombinatorialPurgedCV
from .validation.combinatorial import CombinatorialPurgedCV as CombinatorialPurgedCV
from .validation.embargo import suggest_embargo as suggest_embargo
from .validation.labelling import triple_barrier as triple_barrier
from .validation.purging import Split as Split
from .validation.purging import purge as purge
from .validation.purging import purged_split as purged_split
from .validation.purging import purged_tail as purged_tail
from .validation.splitters import PurgedKFold as PurgedKFold
from .validation.splitters import WalkForward as WalkForward
from .validation.weights import LabelWeights as LabelWeights
from .validation.weights import concurrency as concurrency
from .validation.weights import effective_sample_size as effective_sample_size
from .validation.weights import exclusive_share as exclusive_share
from .validation.weights import exponential_decay as exponential_decay
from .validation.weights import linear_decay as linear_decay
from .validation.weights import return_attribution as return_attribution
from .validation.weights import sample_weights as sample_weights
from .validation.weights import uniqueness as uniqueness

__version__: str
