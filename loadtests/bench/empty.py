"""FastAPI routes that do no work, on the same server stack: what the verbs are measured against."""

import json
import sys

import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

app = FastAPI()


@app.post("/filter")
async def echo(request: Request):
    return JSONResponse({"NodeNames": json.loads(await request.body())["NodeNames"]})


@app.post("/prioritize")
async def zeros(request: Request):
    return JSONResponse([{"Host": name, "Score": 0} for name in json.loads(await request.body())["NodeNames"]])


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="error", timeout_keep_alive=600)
