version: v2
plugins:
  - local: [sh, -c, 'exec "$(../../tools/find protoc-gen-go)"']
    out: .
    opt: paths=source_relative
  - local: [sh, -c, 'exec "$(../../tools/find protoc-gen-go-grpc)"']
    out: .
    opt: paths=source_relative
