"""The old home of `head_of`, until script/ imports it from the new one."""

from ..heads import head_of as head_of
