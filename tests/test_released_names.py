"""Whatever a release has exported, or has shown in its docs and examples, imports from the same path."""

import pytest

from tests.processes import output_of

# Names may be added here, and never removed.
RELEASED = {
    "frametools": """
        CacheInfo Change FrameBusyError Graph GraphBreak MISSING NULL ObservedException PtrWrapper Snapshot
        SourceLocation Trace Tracked UnsupportedInterpreterError VariableTracker compile describe dump explain
        get_framelocals_mapping get_local get_locals get_threads monitor set_threads snapshot trace track
        tree_map tree_map_with_path walk watch_calls report trackers
    """,
    "frametools.graph": """
        Branch Certainty Graph Loop Node Origin ValueInfo map_nodes nodes_in
    """,
    "frametools.report": """
        Explanation Monitor describe dump explain format_exception monitor
    """,
    "frametools.trackers": """
        AsPythonConstantNotImplementedError AttrMutationKind AttrSource AttributeMutation
        AttributeMutationExisting AttributeMutationNew BuiltinSource BuiltinTracker CellSource CellTracker
        ClassTracker Codegen ConstantTracker Context DequeTracker DescriptorTracker DictTracker
        DynamicScalarTracker Effect ExceptionTracker FrozensetTracker FunctionTracker GlobalSource GraphBreak
        Guard GuardKind GuardSet InstanceTracker ItemSource IteratorTracker LazyTracker ListTracker
        LocalSource MethodTracker ModuleTracker MutationType NO_SUCH_SUBOBJ NewClassTracker ObjectTracker
        ObservedException OpaqueTracker PartialTracker PropertyTracker RangeTracker SetTracker SideEffects
        SliceTracker Source SourceLocation SourceType SuperTracker TupleTracker Tx TypeSource
        ValueMutationExisting ValueMutationNew VariableTracker VariableTrackerMeta ViewTracker builtin_calls
        construction is_side_effect_safe library operations print_cpython_to_vt_mapping region_scope
        subclassing tree_map tree_map_with_path typestr
    """,
    "frametools.guards": """
        AttrSource BuiltinSource CellSource DerivedSource Failure GlobalSource Guard GuardKind GuardSet
        ItemSource LocalSource NamespaceSource PinnedSource SlotSource Source TypeSource
    """,
    "frametools.backends": """
        eager fused numba
    """,
    "frametools.frames.snapshots": """
        NULL Context Loop Snapshot snapshot
    """,
    "frametools.trackers.operations": """
        apply binary_op call_method contains get_item get_iter has_special intercepted is_identical
        is_iterable is_only_iterated is_plain is_true iterate optional_attribute set_item truth unary_op
    """,
}


@pytest.mark.parametrize("module", RELEASED)
def test_each_name_imports_in_a_new_process(module):
    program = f"from {module} import {', '.join(RELEASED[module].split())}; print('imported')"
    assert output_of("-c", program) == "imported\n"
