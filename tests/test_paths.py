"""A few modules recognise others by their paths, so moving a file can break them with no import failing."""

import inspect
import os
from types import SimpleNamespace

import frametools
from frametools import script, shadowing
from frametools.dispatch import specialising_importlib_bootstrap as specialising
from frametools.report import collect, listing, sources
from frametools.report.triggers import background, deadline, pytest_timeouts, spawning
from frametools.specialiser import finishing_importlib_bootstrap as finishing
from frametools.specialiser import observing
from tests.processes import ROOT


def test_a_report_knows_the_frames_that_make_it():
    def kept(module):
        return listing.programs_part([SimpleNamespace(routine=SimpleNamespace(filename=module.__file__))])

    assert not kept(collect) and not kept(background)
    assert kept(script)


def test_a_report_knows_the_frames_that_run_a_script():
    assert listing.runner_frames([script.__file__, "program.py"]) == 1
    assert listing.runner_frames([shadowing.__file__, "program.py"]) == 0


def test_a_report_takes_the_whole_package_for_a_library():
    assert sources._FRAMETOOLS == os.path.join(ROOT, "frametools", "")


def test_only_our_own_imports_are_kept_from_the_scripts_folder():
    def is_ours(filename):
        frame = SimpleNamespace(f_code=SimpleNamespace(co_filename=filename), f_back=None)
        return shadowing._is_for_frametools(frame)

    assert is_ours(frametools.__file__) and is_ours(collect.__file__)
    assert not is_ours(script.__file__) and not is_ours(__file__)


def test_a_worker_is_told_where_the_package_is():
    assert spawning._PACKAGE_PARENT == str(ROOT)


def test_a_deadline_knows_the_code_that_cancels_it():
    assert os.path.dirname(pytest_timeouts.__file__) == deadline._THIS_FOLDER


def test_the_drivers_file_has_a_name_that_warnings_pass_over():
    name = os.path.basename(inspect.getfile(frametools.compile(lambda: None)))
    assert "importlib" in name and "_bootstrap" in name


def test_the_specialisers_frames_have_names_that_warnings_pass_over():
    for function in specialising.Specialising.segment_at, finishing.StandIn:
        name = os.path.basename(inspect.getfile(function))
        assert "importlib" in name and "_bootstrap" in name


def test_the_specialiser_leaves_the_package_alone():
    assert not observing.suits_specialising(listing.runner_frames.__code__, vars(listing))
    assert observing.suits_specialising((lambda: None).__code__, globals())
