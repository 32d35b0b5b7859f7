# Every key is optional. /usr/share/doc/segue has the manual, and a fuller example in conf/.

listen: 127.0.0.1:8080

# List clusters here, or add them with: segue backend add NAME URL
backends: []
