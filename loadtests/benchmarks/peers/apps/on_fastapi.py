import bodies
import handler
import uvicorn
from fastapi import FastAPI, Request, Response

app = FastAPI()
run = handler.session()


@app.post("/predict")
async def predict(request: Request):
    (reply,) = handler.answer(run, [bodies.decode(await request.body())])
    return Response(bodies.encode(reply), media_type="application/json")


uvicorn.run(
    app,
    host="127.0.0.1",
    port=handler.PEER["http_port"],
    loop="uvloop",
    http="httptools",
    log_level="warning",
    access_log=False,
    proxy_headers=False,
)
