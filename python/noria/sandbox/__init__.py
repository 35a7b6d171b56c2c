from noria.sandbox.environment import Sandbox

__all__ = ["Sandbox"]
