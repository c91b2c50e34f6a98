"""Made-up values under the names and in the shapes that real APIs use. `@@` marks where the value goes."""

import json

from tests.support.recordings import get, post

HOST = "shop.test"
KEY, WORD, DIGITS = "Zq7Planted4Kx9Wm2Vb8Tr5N", "Tr0ub4dor!x", "739184"
UUID = "9b2f6c1e-7d34-4a58-b0c9-3e5a1f8d2c47"
PART = '--b\r\nContent-Disposition: form-data; name="{}"\r\n\r\n{}\r\n--b--'

PLACES = {
    "header": lambda text: get("/", HOST, [tuple(text.split(": ", 1))]),
    "url": lambda text: get(text, HOST),
    "form": lambda text: post("/", text, host=HOST),
    "json": lambda text: post("/", json.loads(text), host=HOST),
    "xml": lambda text: post("/", text, host=HOST, kind="text/xml"),
    "part": lambda text: post("/", PART.format(*text.split("=")), host=HOST, kind="multipart/x; boundary=b"),
    "text": lambda text: post("/", {"text": text.replace("\\n", "\n")}, host=HOST),
    "argv": lambda text: post("/", {"argv": text.split()}, host=HOST),
}


def cases(value, table):
    return [(*line.strip().split(" ", 1), value) for line in table.strip().splitlines()]


def message(place, template, value):
    return PLACES[place](template.replace("@@", value))


KEYS = r"""
    header X-Session-Id: @@
    header X-Session: @@
    header X-SFDC-Session: @@
    header X-ChkpSid: @@
    header X-Auth-Signature: @@
    header X-Shopify-Hmac-Sha256: @@
    header X-Hub-Signature-256: @@
    header X-Api-Key-Value: @@
    header Ocp-Apim-Subscription-Key: @@
    header Cookie: JSESSIONID=@@
    header Referer: https://a.test/?hapikey=@@
    url /contacts?hapikey=@@
    url /weather?appid=@@
    url /?consumer_key=@@
    url /?wstoken=@@
    url /?PHPSESSID=@@
    url /?sid=@@
    url /?oauth_signature=@@
    url /cart;jsessionid=@@
    url /?user_key=@@
    form grant_type=authorization_code&code=@@
    form x_tran_key=@@
    form USER=a&SIGNATURE=@@
    form security_key=@@
    form authkey=@@
    form SAMLResponse=@@
    form assertion=@@
    form Attributes.entry.1.key=ApiKey&Attributes.entry.1.value=@@
    json {"merchantAuthentication": {"name": "shop", "transactionKey": "@@"}}
    json {"key": "@@", "message": {}}
    json {"routing_key": "@@"}
    json {"licenseKey": "@@"}
    json {"writeKey": "@@"}
    json {"encryption_key": "@@"}
    json {"primaryKey": "@@"}
    json {"mailgun_key": "@@"}
    json {"sharedsecret": "@@"}
    json {"secret_key_base": "@@"}
    json {"api_key_2": "@@"}
    json {"apiKeyValue": "@@"}
    json {"API_KEY_PROD": "@@"}
    json {"private_key_pem": "@@"}
    json {"client_secret": {"value": "@@"}}
    json {"credentials": {"key": "@@"}}
    json {"sessionId": "@@"}
    json {"github_pat": "@@"}
    json {"bearer": "@@"}
    json {"recovery_codes": ["@@"]}
    json {"headers": [{"key": "Authorization", "value": "Token @@"}]}
    json {"headers": [["X-Api-Key", "@@"]]}
    json {"rawHeaders": ["Host", "a.test", "X-Api-Key", "@@"]}
    json {"attributes": [{"key": "api.token", "value": {"stringValue": "@@"}}]}
    json {"name": "SLACK_TOKEN", "values": ["@@"]}
    xml <a><transactionKey>@@</transactionKey></a>
    xml <urn:SessionHeader><urn:sessionId>@@</urn:sessionId></urn:SessionHeader>
    xml <eBayAuthToken xmlns="urn:a">@@</eBayAuthToken>
    xml <wsse:BinarySecurityToken ValueType="a">@@</wsse:BinarySecurityToken>
    xml <AccessLicenseNumber>@@</AccessLicenseNumber>
    xml <add key="ApiKey" value="@@"/>
    part apitoken=@@
    text Your API key: @@
    text Your new API key is @@.
    text Using access token @@ for this call
    text AccountName=a;AccountKey=@@;EndpointSuffix=a.test
    text Open https://a.test/reset-password/@@ today
    text <a href="https://a.test/verify?uid=1&amp;key=@@">Confirm</a>
    text Authorization: Token @@
    text Cookie: theme=dark; sessionid=@@
    argv aws configure set aws_secret_access_key @@
    argv tool -token @@
    argv tool --license-key @@
"""
PASSWORDS = r"""
    header X-Password2: @@
    url /login?user=a&pass=@@
    form password2=@@
    form pass=@@
    form pass1=@@
    form user[password_confirm]=@@
    form passwordRepeat=@@
    form newpassword=@@
    form j_password=@@
    form pswd=@@
    form psw=@@
    form security_answer=@@
    form Parameters.member.1.ParameterKey=DBPassword&Parameters.member.1.ParameterValue=@@
    form f[][name]=user&f[][value]=bob&f[][name]=password&f[][value]=@@
    json {"name": "DB_PASSWORD", "value": "@@"}
    json {"value": "@@", "type": "SecureString", "name": "DB_PASSWORD"}
    json {"Name": "/prod/db/password", "Value": "@@"}
    json {"ParameterKey": "MasterUserPassword", "ParameterValue": "@@"}
    json {"field": "password", "value": "@@"}
    json {"type": "password", "value": "@@"}
    json {"OptionName": "DBPassword", "Value": "@@"}
    json [["user", "bob"], ["password", "@@"]]
    json {"password": {"new": "@@"}}
    json {"passwordHash": "@@"}
    json {"password_plain": "@@"}
    json {"wifi": {"psk": "@@"}}
    json {"unicodePwd": "@@"}
    xml <wsse:Password Type="http://a.test/profile#PasswordText">@@</wsse:Password>
    xml <Password><![CDATA[@@]]></Password>
    xml <login user="a" pass="@@"/>
    xml <Password><Value>@@</Value></Password>
    xml <p><Name>DB_PASSWORD</Name><Type>String</Type><Value>@@</Value></p>
    xml <property name="hibernate.connection.password">@@</property>
    xml <input value="@@" name="password">
    xml <member><name>password</name><value><string>@@</string></value></member>
    xml <key>Password</key><string>@@</string>
    part password1=@@
    text Your temporary password is @@
    text Your password has been reset to "@@".
    text The password for bob is: @@
    text Log in with password @@ today
    text Password:\n  @@\n
    text <p>Password: <b>@@</b></p>
    text <tr><td>Password</td><td>@@</td></tr>
    text **Password:** `@@`
    text env:\n  - name: DB_PASSWORD\n    value: @@\n
    text {'name': 'DB_PASSWORD', 'value': '@@'}
    text CREATE USER a WITH PASSWORD '@@';
    text + ./backup -uroot -p@@ shop
    argv python agent.py -p@@
    argv sqlcmd -U sa -P @@
    argv ldapsearch -D cn=a -w @@
    argv keytool -storepass @@
    argv aws deploy ParameterKey=DBPassword,ParameterValue=@@
"""
CODES = """
    form pin=@@
    form otp=@@
    json {"mfa_code": "@@"}
    json {"card": {"pin": @@}}
    text Your verification code is @@.
    text Your PIN: @@
"""
SECRETS = [*cases(KEY, KEYS), *cases(WORD, PASSWORDS), *cases(DIGITS, CODES)]

IDS = r"""
    header Mcp-Session-Id: @@
    header Idempotency-Key: @@
    header X-Transaction-Key: @@
    header X-Request-Id: @@
    url /done?session_id=cs_test_@@
    url /list?pageToken=@@&nextPageToken=@@&cursor=@@
    form idempotency_key=@@&client_reference_id=@@
    json {"checkout_session": "cs_live_@@", "session_id": "cs_@@"}
    json {"sort_key": "@@", "partitionKey": "@@", "cache_key": "@@", "dedup_key": "@@", "public_key": "@@"}
    json {"s3_key": "@@", "Key": "uploads/2026/@@.png", "file_key": "@@", "foreign_key": "@@"}
    json {"NextToken": "@@", "ClientRequestToken": "@@", "pagetoken": "@@", "nextForwardToken": "@@"}
    json {"secret_id": "@@", "api_key_id": "@@", "token_name": "@@", "secret_arn": "@@"}
    json {"content": [{"type": "thinking", "signature": "@@"}]}
    json {"sid": "SM0123abcd0123abcd0123abcd0123abcd", "account_sid": "AC@@"}
    json {"name": "order_id", "value": "@@"}
    json [{"name": "password"}, {"name": "colour", "value": "@@"}]
    json {"key": "Idempotency-Key", "value": "@@"}
    xml <Order id="@@"><Passenger>@@</Passenger><NextToken>@@</NextToken></Order>
    xml <p><Name>password</Name></p><p><Name>colour</Name><Value>@@</Value></p>
    text Idempotency key: @@
    text The idempotency key is @@ and the key was @@
    text retrying with key=@@
"""
WORDS = r"""
    json {"passenger": "Ada Lovelace", "bypass": "cache-layer2", "compass": "north-east", "passport": "yes"}
    json {"pass": true, "results": {"pass": 120, "fail": 3}, "cvc_check": "pass"}
    json {"boarding_pass": "LH400-12A", "season_pass": "gold2026", "pass_type": "day", "passes": "three"}
    json {"max_tokens": 4096, "token_type": "bearer", "tokenizer": "cl100k_base", "total_tokens": 12345678}
    json {"issue_key": "PROJ-1234", "key": "PROJ-1234", "routing_key": "orders.created.v2"}
    json {"primary_key": "customer_id", "monkey": "Capuchin2026", "hotkey": "Ctrl+Shift+F12"}
    json {"secretary": "Ada Lovelace", "author": "ada1815x", "password_policy": "min8-upper1"}
    json {"password_changed_at": "2026-01-02", "password_hint": "my dog", "token_url": "https://a.test/t"}
    json {"pin": true, "pin_code": "560001", "map_pin": "red", "spin": "1234", "shipping": "12345"}
    json {"session_id": "@@", "session": "morning-keynote-2026", "code": "card_declined"}
    json {"required": ["password", "username"], "scopes": ["token", "repo"], "enum": ["api_key", "oauth2"]}
    json {"columns": ["id", "password", "address_line1"], "words": ["secret", "garden"]}
    json {"name": "max_tokens", "value": "4096"}
    json {"name": "require_password", "value": "true"}
    json {"role": "tool", "name": "get_token", "content": "nothing was found"}
    json {"signature": "Best regards, Ada", "authorization_code": "123456", "promo_code": "SUMMER2026"}
    json {"properties": {"password": {"type": "string", "description": "The password"}}}
    form passengers=2&bypass=proxy1234&sort_key=created_at&pass=1
    xml <tr><th>Password</th><th>Email</th></tr>
    xml <label>Password</label><a href="/forgot">Forgot it?</a>
    xml <input type="password" name="password"><input type="submit" value="Continue">
    xml <xs:element name="Password" type="xs:string"/>
    xml <button class="reset password">Continue</button>
    text No API key provided. (HINT: set your API key using "stripe.api_key = <API-KEY>"). You can
    text Your password is incorrect. The token is expired. The password was changed on 2026-01-02.
    text Password: required\nThe secret is out. Your password is case-sensitive.
    text Your order code is 48291377 and the status code is 4040
    text The first pass is 2x-faster, and we pass sha256sum to it
    text return user, password\n\n    @property\nauth_str = base64.b64encode(a)
    text --- PASS: TestRefund2 (0.01s)
    text See https://a.test/reset-password/how-it-works-in-2026
    argv gcc -pthread -pedantic -o a
    argv find . -print0 -path ./a1
    argv docker run -p8080:80 -p127.0.0.1:80:80/tcp image
    argv pytest -pno:cacheprovider -p xdist
    argv ssh -p2222 -i key host1.a.test
    argv tool --sort-key created_at --session morning2
"""
ORDINARY = [*cases(KEY, IDS), *cases(UUID, WORDS)]
