# Every key is optional. The manual is in share/doc/segue under /usr or /usr/local, with a fuller example in conf/.

listen: 127.0.0.1:8080

# List clusters here, or add them with: segue backend add NAME URL
backends: []
