"""Trackers: objects that stand for Python values, and know where those came from.

`core/` has what all trackers share, `values/` has the trackers of Python's types, `calls/` models builtins
and the library, and `context.py` holds the state of one trace. docs/glossary.md explains the terms.
"""

from frametools.errors import GraphBreak
from frametools.guards import (
    AttrSource,
    BuiltinSource,
    CellSource,
    GlobalSource,
    Guard,
    GuardKind,
    GuardSet,
    ItemSource,
    LocalSource,
    Source,
    TypeSource,
)
from frametools.location import SourceLocation
from frametools.trackers.calls import builtin_calls, construction, library, randomness, subclassing  # noqa: F401  (they add the models)
from frametools.trackers.calls.class_statement import NewClassTracker
from frametools.trackers.context import Context
from frametools.trackers.core import operations
from frametools.trackers.core.base import NO_SUCH_SUBOBJ, Tx, VariableTracker, typestr
from frametools.trackers.core.break_kinds import BreakKind
from frametools.trackers.core.codegen import Codegen
from frametools.trackers.core.effects import Effect, SideEffects
from frametools.trackers.core.failures import AsPythonConstantNotImplementedError, ObservedException
from frametools.trackers.core.lazy import LazyTracker
from frametools.trackers.core.metaclass import VariableTrackerMeta, print_cpython_to_vt_mapping
from frametools.trackers.core.mutation import (
    AttributeMutation,
    AttributeMutationExisting,
    AttributeMutationNew,
    AttrMutationKind,
    MutationType,
    SourceType,
    ValueMutationExisting,
    ValueMutationNew,
    is_side_effect_safe,
    region_scope,
)
from frametools.trackers.core.trees import tree_map, tree_map_with_path
from frametools.trackers.values.classes import ClassTracker
from frametools.trackers.values.descriptors import DescriptorTracker, PropertyTracker, SuperTracker
from frametools.trackers.values.dicts import DictTracker
from frametools.trackers.values.exceptions import ExceptionTracker
from frametools.trackers.values.functions import (
    BuiltinTracker,
    CellTracker,
    FunctionTracker,
    MethodTracker,
    PartialTracker,
)
from frametools.trackers.values.graph_values import DynamicScalarTracker
from frametools.trackers.values.instances import (
    ConstantTracker,
    InstanceTracker,
    ModuleTracker,
    OpaqueTracker,
)
from frametools.trackers.values.iterators import IteratorTracker, RangeTracker, SliceTracker, ViewTracker
from frametools.trackers.values.objects import ObjectTracker
from frametools.trackers.values.sequences import DequeTracker, ListTracker, TupleTracker
from frametools.trackers.values.sets import FrozensetTracker, SetTracker

__all__ = [
    "AsPythonConstantNotImplementedError",
    "AttrMutationKind",
    "AttrSource",
    "AttributeMutation",
    "AttributeMutationExisting",
    "AttributeMutationNew",
    "BreakKind",
    "BuiltinSource",
    "BuiltinTracker",
    "CellSource",
    "CellTracker",
    "ClassTracker",
    "Codegen",
    "ConstantTracker",
    "Context",
    "DequeTracker",
    "DescriptorTracker",
    "DictTracker",
    "DynamicScalarTracker",
    "Effect",
    "ExceptionTracker",
    "FrozensetTracker",
    "FunctionTracker",
    "GlobalSource",
    "GraphBreak",
    "Guard",
    "GuardKind",
    "GuardSet",
    "InstanceTracker",
    "ItemSource",
    "IteratorTracker",
    "LazyTracker",
    "ListTracker",
    "LocalSource",
    "MethodTracker",
    "ModuleTracker",
    "MutationType",
    "NO_SUCH_SUBOBJ",
    "NewClassTracker",
    "ObjectTracker",
    "ObservedException",
    "OpaqueTracker",
    "PartialTracker",
    "PropertyTracker",
    "RangeTracker",
    "SetTracker",
    "SideEffects",
    "SliceTracker",
    "Source",
    "SourceLocation",
    "SourceType",
    "SuperTracker",
    "TupleTracker",
    "Tx",
    "TypeSource",
    "ValueMutationExisting",
    "ValueMutationNew",
    "VariableTracker",
    "VariableTrackerMeta",
    "ViewTracker",
    "is_side_effect_safe",
    "operations",
    "print_cpython_to_vt_mapping",
    "region_scope",
    "tree_map",
    "tree_map_with_path",
    "typestr",
]
