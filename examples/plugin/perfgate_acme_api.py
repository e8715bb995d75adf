"""Says how Acme's loader finds a driver, so that perfgate can set one up and prove it.

A backend works without this. The gate itself imports it, so it imports no binding.
"""

from perfgate.node.apis.base import DriverApi, Pointing


class AcmeApi(DriverApi):
    title = "Acme"
    libraries = ("libacme.so.1",)
    roles = {"driver": ("libacme.*",), "compiler": ("libacmec.*",)}  # noqa: RUF012
    pointers = ("ACME_DRIVER",)

    def point_at(self, libraries, folder, for_worker):
        return Pointing({"ACME_DRIVER": libraries[0]})
