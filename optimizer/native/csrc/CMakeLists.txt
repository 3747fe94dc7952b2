cmake_minimum_required(VERSION 3.20)
project(fusewright_ops LANGUAGES CXX)
