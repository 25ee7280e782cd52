from scheduler.kube import samples
from scheduler.kube.dump import Dump, to_model
from scheduler.model.settings import Settings
from scheduler.runtime.offline import Offline
from scheduler.runtime.service import Service


def demo_service(**settings):
    """As `berth serve --demo` makes it, in this process."""
    service, dump = Service(Settings(**settings), only_offered=True), Dump(generate=samples.demo)
    service.backend = Offline(service, dump)
    for value in to_model(dump.objects(service.warn), service.settings, service.warn):
        service.engine.apply(value)
    return service
