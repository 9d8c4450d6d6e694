import os
import tempfile

import certifi

# Otherwise Selenium looks for drivers, and Scrapy's cookie middleware for a list of domains, on the internet.
os.environ.update(SE_OFFLINE="true", SE_AVOID_STATS="true", TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS="")
# No test leaves this machine, and loading all its certificates would take a third of each small crawl's time.
# The S3 client insists on having one.
_certificates = tempfile.NamedTemporaryFile("w", suffix=".pem")  # noqa: SIM115
print("".join(certifi.contents().partition("-----END CERTIFICATE-----")[:2]), file=_certificates, flush=True)
os.environ["SSL_CERT_FILE"] = _certificates.name
