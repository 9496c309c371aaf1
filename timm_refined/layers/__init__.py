"""The layers of both architectures, one idea a file. Maps are NHWC.

Whatever branches on a size or on `None` is a function under `register_notrace_function`, because FX has only
proxies to branch on. Such a name must not start with an underscore, or FX traces into it after all.
The modules stay traceable, so their linear layers remain nodes of an FX graph.
"""
