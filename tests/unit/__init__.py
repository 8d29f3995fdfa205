"""Tests of one module or package. The folders mirror the source."""
