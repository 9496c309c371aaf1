"""A small stand-in for the Hugging Face Hub on localhost: enough for the real client to upload and download."""

import base64
import hashlib
import json
import os
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

TOKEN = "hf_test"
COMMIT = "a" * 40


class Handler(BaseHTTPRequestHandler):
    def reply(self, status, body, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def body(self):
        return self.rfile.read(int(self.headers["Content-Length"]))

    def do_GET(self):
        hub = self.server
        if match := re.fullmatch(r"/(.+)/resolve/[^/]+/(.+)", self.path):
            if (content := hub.files.get(match[1], {}).get(match[2])) is None:
                return self.reply(404, {}, X_Error_Code="EntryNotFound")
            return self.reply(200, content, ETag=hashlib.sha256(content).hexdigest(), X_Repo_Commit=COMMIT)
        repo = self.path.removeprefix("/api/models/").split("?")[0]
        if repo not in hub.private:
            return self.reply(404, {}, X_Error_Code="RepoNotFound")
        siblings = [{"rfilename": name} for name in [".gitattributes", *hub.files.get(repo, {})]]
        return self.reply(200, {"id": repo, "private": hub.private[repo], "siblings": siblings})

    do_HEAD = do_GET

    def do_PUT(self):
        self.server.blobs[self.path.removeprefix("/blobs/")] = self.body()
        self.reply(200, {})

    def do_POST(self):
        hub, body, path = self.server, self.body(), self.path.split("?")[0]
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.reply(401, {"error": "Invalid credentials"})
        if path == "/api/validate-yaml":
            license = re.search(r"^license: (.*)", json.loads(body)["content"], re.MULTILINE)
            if license and license[1] not in ("mit", "apache-2.0", "cc-by-4.0"):
                return self.reply(400, {"errors": [{"message": '"license" must be one of the known ones'}]})
            return self.reply(200, {})
        if path == "/api/repos/create":
            request = json.loads(body)
            repo = f"{request['organization']}/{request['name']}"
            status = 409 if repo in hub.private else 200
            hub.private.setdefault(repo, bool(request.get("private")) or request.get("visibility") == "private")
            return self.reply(status, {"url": f"{hub.url}/{repo}"})
        if "/preupload/" in path:
            modes = {
                file["path"]: "lfs" if "safetensors" in file["path"] else "regular"
                for file in json.loads(body)["files"]
            }
            return self.reply(
                200, {"files": [{"path": p, "uploadMode": m, "shouldIgnore": False} for p, m in modes.items()]}
            )
        if path.endswith("/objects/batch"):
            blobs = json.loads(body)["objects"]
            return self.reply(
                200, {"objects": [b | {"actions": {"upload": {"href": f"{hub.url}/blobs/{b['oid']}"}}} for b in blobs]}
            )
        return self.commit(re.fullmatch(r"/api/models/(.+)/commit/main", path)[1], body)

    def commit(self, repo, body):
        hub = self.server
        if hub.refuse_commits:
            return self.reply(403, {"error": "Storage quota exceeded"})
        for file in [entry["value"] for entry in map(json.loads, body.splitlines()) if entry["key"] != "header"]:
            content = hub.blobs[file["oid"]] if "oid" in file else base64.b64decode(file["content"])
            hub.files.setdefault(repo, {})[file["path"]] = content
        return self.reply(200, {"commitUrl": f"{hub.url}/{repo}/commit/{COMMIT}", "commitOid": COMMIT})

    def log_message(self, *args):
        pass


class FakeHub(HTTPServer):
    def __init__(self, home):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.blobs, self.private, self.refuse_commits = {}, {}, {}, False
        # The client reads these on import, so it has to run in another process. It sees none of the user's settings.
        self.environment = {
            name: value for name, value in os.environ.items() if not name.startswith(("HF_", "HUGGING"))
        }
        self.environment |= {"HF_ENDPOINT": self.url, "HF_HOME": str(home), "HF_TOKEN": TOKEN}
        self.environment |= {"HF_HUB_DISABLE_XET": "1", "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
        threading.Thread(target=self.serve_forever, daemon=True).start()
