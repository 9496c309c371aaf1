"""The layers of both architectures, one idea a file. Maps are NHWC.

Whatever branches on a size or on `None` is a function under `register_notrace_function`, because FX has only
proxies to branch on. The modules stay traceable, so their linear layers remain nodes of an FX graph.
"""
