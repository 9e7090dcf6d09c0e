"""Trackers: objects that stand for Python values, and know where those came from."""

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
from frametools.trackers import builtin_calls, construction, library, operations, subclassing
from frametools.trackers.base import NO_SUCH_SUBOBJ, VariableTracker
from frametools.trackers.class_statement import NewClassTracker
from frametools.trackers.classes import ClassTracker
from frametools.trackers.codegen import Codegen
from frametools.trackers.context import Context
from frametools.trackers.descriptors import DescriptorTracker, PropertyTracker, SuperTracker
from frametools.trackers.dicts import DictTracker
from frametools.trackers.dynamic import DynamicScalarTracker
from frametools.trackers.effects import Effect, SideEffects
from frametools.trackers.exceptions import ExceptionTracker
from frametools.trackers.failures import AsPythonConstantNotImplementedError, ObservedException
from frametools.trackers.functions import (
    BuiltinTracker,
    CellTracker,
    FunctionTracker,
    MethodTracker,
    PartialTracker,
)
from frametools.trackers.instances import ConstantTracker, InstanceTracker, ModuleTracker, OpaqueTracker
from frametools.trackers.iterators import IteratorTracker, RangeTracker, SliceTracker, ViewTracker
from frametools.trackers.lazy import LazyTracker
from frametools.trackers.meta import VariableTrackerMeta, print_cpython_to_vt_mapping, typestr
from frametools.trackers.mutation import (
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
from frametools.trackers.objects import ObjectTracker
from frametools.trackers.protocol import Tx
from frametools.trackers.sequences import DequeTracker, ListTracker, TupleTracker
from frametools.trackers.sets import FrozensetTracker, SetTracker
from frametools.trackers.trees import tree_map, tree_map_with_path

__all__ = [
    "AsPythonConstantNotImplementedError",
    "AttrMutationKind",
    "AttrSource",
    "AttributeMutation",
    "AttributeMutationExisting",
    "AttributeMutationNew",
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
    "builtin_calls",
    "construction",
    "is_side_effect_safe",
    "library",
    "operations",
    "print_cpython_to_vt_mapping",
    "region_scope",
    "subclassing",
    "tree_map",
    "tree_map_with_path",
    "typestr",
]
