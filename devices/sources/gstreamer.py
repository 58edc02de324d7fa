"""Asking GStreamer, which OpenCV has loaded, what OpenCV does not pass on.

Its own tools would need the pipeline on a command line, where other users could read a password.
"""

import ctypes
import functools
import os
import re
from ctypes import POINTER, byref, c_char_p, c_int, c_uint32, c_uint64, c_void_p
from typing import Any, cast

import cv2

NULL, PLAYING, ERROR_MESSAGES, FATAL_ERRORS = 1, 4, 2, 1  # GStreamer's own numbers
PATIENCE_NS = 2 * 10**9

# OpenCV's own complaints would stand beside ours, and can quote a camera's password.
if "OPENCV_LOG_LEVEL" not in os.environ:
    cast(Any, getattr(cv2.utils, "logging", cv2)).setLogLevel(0)


class _Error(ctypes.Structure):
    _fields_ = (("domain", c_uint32), ("code", c_int), ("message", c_char_p))


def has_gstreamer() -> bool:
    return bool(re.search(r"GStreamer:\s+YES", cv2.getBuildInformation()))


@functools.cache
def has_element(name: str) -> bool:
    return has_gstreamer() and _library() is not None and not why_unbuildable(name)


def why_unbuildable(pipeline: str) -> str | None:
    if not (gst := _library()):
        return None
    error = POINTER(_Error)()
    if element := gst.gst_parse_launch_full(pipeline.encode(), None, FATAL_ERRORS, byref(error)):
        gst.gst_object_unref(c_void_p(element))
    return _message_of(gst, error)


def explain(pipeline: str) -> tuple[str | None, str | None]:
    """Why it cannot be built, or else why it stops. This may crash or hang, as running it may."""
    gst = _library()
    unbuildable = why_unbuildable(pipeline)
    if unbuildable or not gst:
        return unbuildable, None
    element = c_void_p(gst.gst_parse_launch_full(pipeline.encode(), None, FATAL_ERRORS, None))
    bus = c_void_p(gst.gst_element_get_bus(element))
    error = POINTER(_Error)()
    details = c_char_p()
    gst.gst_element_set_state(element, PLAYING)
    if message := c_void_p(gst.gst_bus_timed_pop_filtered(bus, c_uint64(PATIENCE_NS), ERROR_MESSAGES)):
        gst.gst_message_parse_error(message, byref(error), byref(details))
        gst.gst_mini_object_unref(message)
    gst.gst_element_set_state(element, NULL)
    for each in (bus, element):
        gst.gst_object_unref(each)
    mismatch = b"not-negotiated" in (details.value or b"")
    gst.g_free(details)
    said = _message_of(gst, error)
    return None, ("its elements agree on no format, size and frame rate" if mismatch else said)


@functools.cache
def _library() -> ctypes.CDLL | None:
    try:
        gst = ctypes.CDLL("libgstreamer-1.0.so.0")
    except OSError:  # not Linux
        return None
    for function in (gst.gst_parse_launch_full, gst.gst_element_get_bus, gst.gst_bus_timed_pop_filtered):
        function.restype = c_void_p
    gst.gst_init(None, None)
    return gst


def _message_of(gst: ctypes.CDLL, error: "ctypes._Pointer[_Error]") -> str | None:
    """The error's text, without the values that it quotes, which may be secrets."""
    if not error:
        return None
    text = error.contents.message.decode(errors="replace").partition("\n")[0].rstrip(".")
    gst.g_error_free(error)
    return re.sub(r'(element |property )?["“][^"”]*["”]', lambda each: each[0] if each[1] else '"***"', text)
