"""`console`: a site's folder, its login, its server and its service, put together."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path

import filelock
import msgspec

from ..core import GearshiftError, log, write_atomically
from ..service.app import Service
from ..service.config import HISTORY
from ..service.console_file import NAME, ConsoleFile, read_console_file
from ..service.http.login import Login, digest_of_secret, new_token
from ..service.http.server import Address, Server
from ..service.reloader import Reloader
from ..service.sinks.contract import Sink
from ..service.sinks.spot_checks import SpotChecks
from .api import Api
from .checks import Checks, spot_check_folder
from .models import Models
from .rules import Rules
from .sample_collector import SampleCollector
from .shadow import Shadow
from .site_file import PRIVATE, SiteFile
from .starter import Starter
from .supervisor import Supervisor

PAGE = Path(__file__).with_name("page")
PORT = 8080


@contextmanager
def opened(site: Path, address: str | None) -> Iterator[Supervisor]:
    site = site.absolute()
    site.mkdir(parents=True, exist_ok=True)
    stored = read_console_file(site)
    login = Login.from_environment()
    own = msgspec.structs.replace(stored or ConsoleFile())
    with ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(site / ".lock", timeout=0))
        except filelock.Timeout:
            raise GearshiftError(f"Another console is running {site}. Use that one, or stop it.") from None
        file = SiteFile(site)
        collector = SampleCollector()
        sinks: list[Sink] = [collector]
        service = Service((), file.path, file.path, sinks)
        state = service.context.state
        shadow = Shadow(file, state)
        sinks += shadow, SpotChecks(state, partial(spot_check_folder, file))
        starter = stack.enter_context(closing(Starter(site)))
        service.context.starter = starter.path
        service.context.history = str(site / HISTORY)
        models = stack.enter_context(closing(Models(site, file, starter)))
        supervisor = Supervisor(file, starter, service)
        stack.enter_context(closing(Reloader())).start(supervisor.reload, supervisor.is_outdated)

        token, configured = None, None
        if not (login or own.token_sha256):
            own.token_sha256 = digest_of_secret(token := new_token())
        with suppress(GearshiftError):  # the page says what is wrong with the file
            configured = file.config().http
            service.context.history = file.config().history
            if not models.start():
                starter.make()  # before the page can ask how that is going
        rules = Rules(file, starter, state)
        checks = Checks(file, models, shadow, state)
        api = Api(file, starter, models, rules, checks, service.context, collector, supervisor)
        routes = service.context.live_view.routes() + api.routes()
        address = address or str(PORT if configured is None else configured)
        server = Server(Address.parse(address), routes, login or Login(own.token_sha256 or ""), PAGE)
        stack.callback(server.close)
        log.info("Console: %s", server.url)
        if token:  # before it is stored, so that a kill cannot lock the user out
            print(
                f"Token: {token}\nIt is shown only once. To log in, open {server.url}#token={token}",
                flush=True,
            )
        elif not login:
            log.info("Log in with the first start's token. For a new one, delete %s.", site / NAME)
        try:
            if own != stored:
                write_atomically(site / NAME, msgspec.json.encode(own), PRIVATE)
        except OSError as error:  # a full disk is just when the console is needed, to delete things
            log.warning(
                "Cannot write %s: %s. The next start shows another token.", site / NAME, error.strerror
            )
        yield supervisor
