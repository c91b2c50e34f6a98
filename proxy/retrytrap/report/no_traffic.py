"""Why an agent's requests never arrived, as far as its command line tells."""

import re
from collections.abc import Sequence
from typing import NamedTuple


class _Hint(NamedTuple):
    pattern: str  # matches from the start of a program's name
    explanation: str


_FLAGS = r"(?: -\S+)*"

# These lose our variables or our shims, and either symptom can follow.
_LOST_SETTINGS = (
    _Hint(
        rf"(python|pypy)[\d.]*{_FLAGS} -[a-zA-Z]*[IES][a-zA-Z]*",
        "Python's -I, -E and -S skip the sitecustomize that points Stripe's SDK at the proxy. Leave that flag out.",
    ),
    _Hint(
        r"(PYTHONPATH|NODE_OPTIONS|RUBYOPT|RUBYLIB|JAVA_TOOL_OPTIONS)=(?!\S*\$\{?\1)\S*",
        "The command replaces a variable that loads retrytrap's shim. Set it in front of `retrytrap` instead, "
        "and the two values are merged.",
    ),
    _Hint(
        rf"env{_FLAGS} (-i?|--ignore-environment)|sudo|doas|tox",
        "The command clears the environment, and with it the proxy. Put `retrytrap run --` inside it, "
        "next to the agent itself.",
    ),
    _Hint(
        r"docker|docker-compose|podman|kubectl|ssh",
        "A container or another host does not inherit retrytrap's variables. Run retrytrap inside it, "
        "or point it at `retrytrap serve`.",
    ),
)
_OWN_ROOTS = (
    _Hint(
        r"php[\d.]*|\S+\.php",
        "stripe-php trusts only its own bundle. Unless Composer loads it, add "
        "\\Stripe\\Stripe::setCABundlePath(getenv('RETRYTRAP_CA_BUNDLE') ?: null) after init.php.",
    ),
    _Hint(
        r"java|mvnw?|gradlew?",
        "The JVM was given a trust store other than retrytrap's. Leave out -Djavax.net.ssl.trustStore, "
        "or import $RETRYTRAP_CA into that store with keytool.",
    ),
)
_OWN_ROUTE = (
    _Hint(
        r"pytest",
        "Either the code under test stopped before it called the API, or a mock hides the API, or the call is left"
        " to a queue that the test never runs.",
    ),
    _Hint(r"curl .*--(noproxy|proxy)", "curl was told which proxy to use. Leave that option out."),
    _Hint(
        r"java|mvnw?|gradlew?",
        "Apache HttpClient and Netty ignore the JVM's proxy properties unless built to use them "
        "(useSystemProperties, proxyWithSystemProperties).",
    ),
)

_REFUSED_CERTIFICATE = (
    "The client has its own list of trusted roots, or was started without the agent's environment. Pass that on, "
    "have it trust the file named by $RETRYTRAP_CA_BUNDLE, or pass a host that is not Stripe's through with "
    "--tunnel HOST."
)
_NO_REQUEST = (
    "Either the agent stopped before it called the API (read its output), or it bypassed the proxy: "
    "it sets a proxy or base URL of its own, or starts a process, such as a stdio MCP server, "
    "without passing the environment on."
)


def explain_no_traffic(command: Sequence[str], handshake_failed: bool) -> str:
    """The likely cause and cure when no request came, or a client refused our certificate."""
    line = " ".join(command)
    causes = _LOST_SETTINGS + (_OWN_ROOTS if handshake_failed else _OWN_ROUTE)
    found = (
        cause.explanation for cause in causes if re.search(rf"(?<![^\s/;&|(])(?:{cause.pattern})(?!\S)", line)
    )
    likely = next(found, _REFUSED_CERTIFICATE if handshake_failed else _NO_REQUEST)
    return f"{likely} `retrytrap doctor` tries each installed runtime."
