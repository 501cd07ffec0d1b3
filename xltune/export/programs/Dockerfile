# docker build --tag classifier .
# docker run --publish 127.0.0.1:8000:8000 classifier [flags of serve.py]
FROM python:3.13-slim
WORKDIR /model
COPY requirements.txt ./
RUN pip install --no-cache-dir -r requirements.txt

# Only the model and its server are copied, and not whatever else lies in this folder.
COPY serve.py model.json model.onnx tokenizer.json familiarity.np[z] table_model.np[z] ./
COPY predictor predictor
RUN chmod -R a+rX .

USER 10001:10001
EXPOSE 8000
HEALTHCHECK --start-period=30s CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('HEAD', '/health'); assert c.getresponse().status == 200"]
ENTRYPOINT ["python", "serve.py", "--host=0.0.0.0"]
